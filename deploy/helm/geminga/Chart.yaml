apiVersion: v2
name: geminga
description: A message broker for the clients of Apache Pulsar and Apache Kafka
type: application
version: 0.1.0
# For the sleep of a preStop hook, since the image has no shell.
kubeVersion: ">=1.30.0-0"
keywords: [pulsar, kafka, messaging]
