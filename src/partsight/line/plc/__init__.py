"""The servers through which a PLC sends triggers and acknowledges results."""
