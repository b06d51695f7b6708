"""Estimates of Data Matrix quality grades, after ISO/IEC 15415 and ISO/IEC 29158."""
