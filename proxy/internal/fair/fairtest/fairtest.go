// Package fairtest stands in for the requests that hold memory. Only tests import it.
package fairtest

import (
	"context"

	"github.com/watchproxy/watchproxy/internal/budget"
	"github.com/watchproxy/watchproxy/proxy/internal/fair"
)

// Holds returns a source of holds that are all on one request's quota.
func Holds(memory *fair.Memory) func(context.Context) *fair.Hold {
	quota := memory.NewListQuota(request{}, 0)
	return func(context.Context) *fair.Hold { return quota.NewHold() }
}

type request struct{}

func (request) User() budget.User { return budget.User{Name: "test"} }
func (request) MayEnd() bool      { return false }
func (request) IsStalled() bool   { return false }
func (request) End()              {}
