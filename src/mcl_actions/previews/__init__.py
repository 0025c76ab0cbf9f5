"""What pipelines would do, with no store and nothing sent: `explain`, `backtest` and their own tests."""
