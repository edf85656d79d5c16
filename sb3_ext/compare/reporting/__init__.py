"""From the record of a study to statistics, tables, figures and a page."""
