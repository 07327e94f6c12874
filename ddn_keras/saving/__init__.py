"""The file format and its migrations, exports, and writing files safely."""
