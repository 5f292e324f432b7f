package verbs

// Markers returns how many drains the queue looks out for.
func Markers(cq *CQ) int {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	return len(cq.markers)
}
