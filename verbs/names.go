package verbs

import "fmt"

// nameOf looks a constant up, and spells out one that is newer than the table.
func nameOf[T ~uint8 | ~uint32](names []string, what string, value T) string {
	if uint64(value) < uint64(len(names)) && names[value] != "" {
		return names[value]
	}
	return fmt.Sprintf("%s %d", what, uint64(value))
}
