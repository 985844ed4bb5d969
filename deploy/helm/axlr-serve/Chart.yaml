apiVersion: v2
name: axlr-serve
description: A durable server for LLM agents, reached over mutual TLS
type: application
version: 0.1.0
appVersion: 0.1.0
