"""Sample parts, photos and scans."""
