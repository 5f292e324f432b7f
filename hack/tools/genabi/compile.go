package main

import (
	"cmp"
	"context"
	"debug/dwarf"
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

type declarations struct {
	structs []*dwarf.StructType
	enums   []*dwarf.EnumType
}

// compile returns the selected declarations of the headers, in a stable order.
func compile(include string) (declarations, error) {
	dir, err := os.MkdirTemp("", "genabi")
	if err != nil {
		return declarations{}, err
	}
	defer os.RemoveAll(dir)

	var source strings.Builder
	for _, header := range headers {
		fmt.Fprintf(&source, "#include <rdma/%s>\n", header)
	}
	for _, macro := range macros {
		fmt.Fprintf(&source, "enum { %s%s = %[2]s };\n", macroPrefix, macro)
	}
	object := filepath.Join(dir, "abi.o")
	cc := exec.CommandContext(context.Background(), "gcc",
		"-g", "-fno-eliminate-unused-debug-types", "-I", include, "-x", "c", "-c", "-o", object, "-")
	cc.Stdin, cc.Stderr = strings.NewReader(source.String()), os.Stderr
	if err := cc.Run(); err != nil {
		return declarations{}, fmt.Errorf("gcc: %w", err)
	}

	file, err := elf.Open(object)
	if err != nil {
		return declarations{}, err
	}
	defer file.Close()
	data, err := file.DWARF()
	if err != nil {
		return declarations{}, err
	}
	return collect(data)
}

func collect(data *dwarf.Data) (declarations, error) {
	var found declarations
	for reader := data.Reader(); ; {
		entry, err := reader.Next()
		if err != nil {
			return found, err
		}
		if entry == nil {
			break
		}
		if entry.Tag != dwarf.TagStructType && entry.Tag != dwarf.TagEnumerationType {
			continue
		}
		typ, err := data.Type(entry.Offset)
		if err != nil {
			return found, err
		}
		switch typ := typ.(type) {
		case *dwarf.StructType:
			if wantedStruct.MatchString(typ.StructName) {
				found.structs = append(found.structs, typ)
			}
		case *dwarf.EnumType:
			if wantedEnum.MatchString(typ.Val[0].Name) {
				found.enums = append(found.enums, typ)
			}
		}
	}
	slices.SortFunc(found.enums, func(a, b *dwarf.EnumType) int { return cmp.Compare(a.Val[0].Name, b.Val[0].Name) })
	return found, nil
}
