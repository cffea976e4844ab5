"""One reader per format, each from an opened file or a folder to blocks of rows."""
