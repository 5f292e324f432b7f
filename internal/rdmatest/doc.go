// Package rdmatest holds what tests on an RDMA device share: finding the device,
// checking for leaks, running other processes, and seeded payloads.
//
// It imports none of the packages that it helps to test, so their own tests can use it and
// its view of the kernel does not depend on them. hack/test runs a package in the guest
// exactly when its tests import this one.
package rdmatest
