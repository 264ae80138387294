"""Reading DATA: tables, folders and layouts, the paths in them, and the images themselves."""
