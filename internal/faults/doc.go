// Package faults holds only tests. They put package transport, through its public
// API, under the faults that break RDMA programs, and hold it to the bounds of
// docs/reliability.md.
//
// Each has a short form, and a long one if NETVERBS_SOAK is set, as hack/soak does.
package faults
