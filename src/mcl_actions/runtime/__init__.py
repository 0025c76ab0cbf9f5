"""The Faust app that joins intake, delivery and health."""
