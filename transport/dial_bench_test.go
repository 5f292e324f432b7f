package transport

import "testing"

// BenchmarkDial makes connections one after another and leaves them open. It counts both ends.
func BenchmarkDial(b *testing.B) {
	listener := listen(b, ListenConfig{})
	b.ReportAllocs()
	for b.Loop() {
		connectTo(b, listener, Options{})
	}
}
