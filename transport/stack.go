package transport

// growStack is the first call of a goroutine that sets up a connection. That takes
// 8 KiB of stack, and growing to it step by step from deep calls, where the runtime
// must adjust every frame, would be an eighth of the work.
//
//go:noinline
func growStack() {
	var frame [5 << 10]byte
	occupy(&frame)
}

//go:noinline
func occupy(*[5 << 10]byte) {}
