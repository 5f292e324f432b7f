module github.com/netverbs/netverbs/hack/tools

go 1.26.0
