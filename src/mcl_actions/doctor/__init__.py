"""`doctor`: tries what we assume of DataHub and of each connection, against the user's own set-up."""
