"""Readers and writers for CSV, Parquet, Excel, Stata, SPSS and SAS tables."""
