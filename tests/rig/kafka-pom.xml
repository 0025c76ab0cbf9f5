<!-- mvn -f tests/rig/kafka-pom.xml dependency:copy-dependencies -DoutputDirectory=FOLDER
     Then set MCL_ACTIONS_TEST_KAFKA to FOLDER, and the tests run on Apache Kafka. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>mcl-actions</groupId>
  <artifactId>test-kafka</artifactId>
  <version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>4.1.0</version>
    </dependency>
  </dependencies>
</project>
