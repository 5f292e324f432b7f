package main

import (
	"debug/dwarf"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// structSet holds Go declarations, keyed by their path in C: a struct's name,
// followed by member names where the type is anonymous.
type structSet map[string]string

func renderStructs(roots []*dwarf.StructType) (structSet, error) {
	set := structSet{}
	for _, root := range roots {
		if _, err := set.goType(root, root.StructName); err != nil {
			return nil, err
		}
	}
	return set, nil
}

func (s structSet) source() string {
	var out strings.Builder
	for _, path := range slices.Sorted(maps.Keys(s)) {
		out.WriteString(s[path])
	}
	return out.String()
}

// index lists the structs for the test that compares them with BTF.
func (s structSet) index() string {
	var out strings.Builder
	out.WriteString("import \"reflect\"\n\nvar generatedStructs = map[string]reflect.Type{\n")
	for _, path := range slices.Sorted(maps.Keys(s)) {
		fmt.Fprintf(&out, "%q: reflect.TypeFor[%s](),\n", path, goName(path))
	}
	return out.String() + "}\n"
}

func (s structSet) goType(typ dwarf.Type, path string) (string, error) {
	switch typ := resolve(typ).(type) {
	case *dwarf.UintType, *dwarf.UcharType, *dwarf.CharType, *dwarf.EnumType:
		return fmt.Sprintf("uint%d", typ.Size()*8), nil
	case *dwarf.IntType:
		return fmt.Sprintf("int%d", typ.Size()*8), nil
	case *dwarf.ArrayType:
		element, err := s.goType(typ.Type, path)
		return fmt.Sprintf("[%d]%s", typ.Count, element), err
	case *dwarf.StructType:
		switch {
		case strings.Contains(typ.StructName, "sockaddr"):
			return opaque(typ), nil // the address family decides the layout
		case typ.Kind == "union":
			return s.union(typ, path)
		case typ.StructName != "":
			path = typ.StructName
		}
		return goName(path), s.declare(typ, path)
	default:
		return "", fmt.Errorf("%s: no Go form for %s", path, typ)
	}
}

// union stands for its first member if that is a full-size scalar. Otherwise
// it is opaque, and its anonymous struct members become types of their own.
func (s structSet) union(typ *dwarf.StructType, path string) (string, error) {
	first := resolve(typ.Field[0].Type)
	if _, nested := first.(*dwarf.StructType); !nested && first.Size() == typ.Size() {
		return s.goType(first, path)
	}
	for _, member := range typ.Field {
		if variant, ok := member.Type.(*dwarf.StructType); ok && variant.StructName == "" && member.Name != "" {
			if _, err := s.goType(variant, path+"."+member.Name); err != nil {
				return "", err
			}
		}
	}
	return opaque(typ), nil
}

func (s structSet) declare(typ *dwarf.StructType, path string) error {
	var out strings.Builder
	fmt.Fprintf(&out, "// %s is %s.\ntype %[1]s struct {\n", goName(path), path)
	var end int64
	padTo := func(offset int64) {
		if offset > end {
			fmt.Fprintf(&out, "_ [%d]byte\n", offset-end)
		}
	}
	for _, field := range typ.Field {
		if field.Type.Size() <= 0 {
			continue // a flexible array
		}
		if field.BitSize != 0 {
			return fmt.Errorf("%s.%s is a bit field", path, field.Name)
		}
		name := field.Name
		if name == "" {
			name = resolve(field.Type).(*dwarf.StructType).Field[0].Name
		}
		goType, err := s.goType(field.Type, path+"."+name)
		if err != nil {
			return err
		}
		padTo(field.ByteOffset)
		fmt.Fprintf(&out, "%s %s `c:%q`\n", camel(name), goType, name)
		end = field.ByteOffset + field.Type.Size()
	}
	padTo(typ.Size())
	s[path] = out.String() + "}\n\n"
	return nil
}

func resolve(typ dwarf.Type) dwarf.Type {
	for {
		alias, ok := typ.(*dwarf.TypedefType)
		if !ok {
			return typ
		}
		typ = alias.Type
	}
}

func opaque(typ dwarf.Type) string { return fmt.Sprintf("[%d]uint8", typ.Size()) }

func goName(path string) string {
	for _, prefix := range []string{"ib_uverbs_", "rdma_", "ib_"} {
		path = strings.TrimPrefix(path, prefix)
	}
	return camel(strings.Replace(path, "mlx5_ib_", "mlx5_", 1))
}

var initialisms = anyOf(`ah av cq cqe dgid dlid dma fd gid grh guid id iova lid mr mtu mw pd psn qp qpn
	rq sge sgid sl slid sq srq uar ud uid wc wqe wr`)

func camel(name string) string {
	words := strings.FieldsFunc(name, func(r rune) bool { return r == '_' || r == '.' })
	for i, word := range words {
		if initialisms.MatchString(word) {
			words[i] = strings.ToUpper(word)
		} else {
			words[i] = strings.ToUpper(word[:1]) + word[1:]
		}
	}
	return strings.Join(words, "")
}
