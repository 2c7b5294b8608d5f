"""Label tables: file formats, column inference, label cells and image paths."""
