"""A model on a table: its likelihood row by row, the rows that count, and what it predicts and draws."""
