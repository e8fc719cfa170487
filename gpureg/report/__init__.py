"""What people look at: result folders, preview pictures and self-contained HTML pages."""
