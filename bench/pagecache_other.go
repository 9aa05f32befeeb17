//go:build !linux

package main

// evictFromPageCache cannot be done here, so only a backlog larger than memory is read from the disk.
func evictFromPageCache(string) error { return nil }
