"""All that soundness rests on: intervals, certification, independence, power, one-run tests."""
