//go:build !linux

package mlx5

func mapMemory(int) ([]byte, error) { return nil, unsupported("this operating system") }
func unmapMemory([]byte) error      { return nil }
