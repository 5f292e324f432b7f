// Package grpc runs grpc-go over the kernel's TCP and over transport, with the same expectations.
package grpc
