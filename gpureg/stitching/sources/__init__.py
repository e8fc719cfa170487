"""Where tiles come from: arrays, and files of which only the headers are read."""
