module github.com/netverbs/netverbs/hack/tools

go 1.26.0

replace github.com/netverbs/netverbs => ../..

require github.com/netverbs/netverbs v0.0.0

require golang.org/x/sys v0.50.0 // indirect
