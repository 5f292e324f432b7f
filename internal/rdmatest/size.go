package rdmatest

import "testing"

// Size returns short under -test.short, and full otherwise. It is for the few tests whose
// volume takes long under the race detector, and shows it no more paths.
func Size(full, short int) int {
	if testing.Short() {
		return short
	}
	return full
}
