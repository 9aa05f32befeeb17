// Package pulsarpb holds the messages of Pulsar's binary protocol.
//
// Names and numbers are the protocol's own, so they match what other
// implementations and their documentation use. Commands that pass only between
// Apache Pulsar's brokers are left out.
package pulsarpb
