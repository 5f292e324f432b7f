module github.com/netverbs/netverbs/hack/oracle

go 1.26.0

replace github.com/netverbs/netverbs => ../..

require (
	github.com/netverbs/netverbs v0.0.0
	github.com/stretchr/testify v1.12.1
)

require (
	go.yaml.in/yaml/v3 v3.0.5 // indirect
	golang.org/x/sys v0.50.0 // indirect
)
