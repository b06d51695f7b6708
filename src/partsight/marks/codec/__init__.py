"""The ECC200 symbology: sizes, module placement, error correction and encodation."""
