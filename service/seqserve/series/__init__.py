"""Time series: dates and their step, gaps, reading tables, backtests and plots."""
