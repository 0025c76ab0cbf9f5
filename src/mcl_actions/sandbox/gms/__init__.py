"""A stand-in for DataHub's server. It is also the tests' double, so it shares no logic with our client."""
