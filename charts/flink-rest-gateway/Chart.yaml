apiVersion: v2
name: flink-rest-gateway
description: One address for a whole fleet of Apache Flink clusters
type: application
version: 0.1.0
appVersion: "0.1.0"
keywords: [flink, proxy, gateway]
