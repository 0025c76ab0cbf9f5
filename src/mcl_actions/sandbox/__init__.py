"""Stand-ins for Kafka, DataHub and the services that receive messages. Never for production."""
