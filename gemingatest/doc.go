// Package gemingatest runs a real geminga for a test, in the place of a Pulsar or
// Kafka container. It needs no installed binary and no container engine.
//
// [Start] runs a server inside the test's process. [StartCluster] runs several
// nodes as child processes, which a test can kill and restart. [NewServer] and
// [NewCluster] are the same for TestMain and for examples.
//
// Invariants:
//   - Each server and cluster has its own directory and free loopback ports, so
//     tests may run in parallel.
//   - Settings come from options alone, never from the environment.
//   - No node outlives the test's process, however that ends.
package gemingatest
