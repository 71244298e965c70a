"""Files in other formats: found, parsed, and opened as datasets or streams."""
