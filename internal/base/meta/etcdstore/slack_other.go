//go:build !linux

package etcdstore

// DropSlack has nothing to do, since only on Linux does etcd read in the unused end of its database.
func (*Embedded) DropSlack() {}
