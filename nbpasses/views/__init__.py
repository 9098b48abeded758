"""Text, tables, pictures, HTML and widgets, all made from the record of a run or a comparison."""
