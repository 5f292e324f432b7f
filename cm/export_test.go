package cm

import "github.com/netverbs/netverbs/internal/abi"

// DeafenUntilOver keeps events from the id's channel until the id has ended in another way.
func (id *ID) DeafenUntilOver() {
	id.channel.mu.Lock()
	go func() {
		<-id.ctx.Done()
		id.channel.mu.Unlock()
	}()
}

// KernelHasGivenUp reports whether the handshake is over in the kernel.
func (id *ID) KernelHasGivenUp() bool {
	_, err := id.kernel.QPAttr(abi.IB_QPS_INIT)
	return err != nil
}
