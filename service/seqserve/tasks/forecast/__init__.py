"""`forecast` and `forecast_file`: series, through a tensor model that says how it forecasts."""
