package main

import (
	"debug/dwarf"
	"fmt"
	"strings"
)

func renderEnums(enums []*dwarf.EnumType) string {
	var out strings.Builder
	for _, enum := range enums {
		if enum.EnumName != "" {
			fmt.Fprintf(&out, "// enum %s\n", enum.EnumName)
		}
		out.WriteString("const (\n")
		for _, value := range enum.Val {
			fmt.Fprintf(&out, "%s = %#x\n", strings.TrimPrefix(value.Name, macroPrefix), value.Val)
		}
		out.WriteString(")\n\n")
	}
	return out.String()
}

// renderEnumIndex lists the named enums for the test that compares them with BTF.
func renderEnumIndex(enums []*dwarf.EnumType) string {
	var out strings.Builder
	out.WriteString("\nvar generatedEnums = map[string]map[string]uint64{\n")
	for _, enum := range enums {
		if enum.EnumName == "" {
			continue
		}
		fmt.Fprintf(&out, "%q: {\n", enum.EnumName)
		for _, value := range enum.Val {
			fmt.Fprintf(&out, "%q: %[1]s,\n", value.Name)
		}
		out.WriteString("},\n")
	}
	return out.String() + "}\n"
}
