package link

import (
	"net/http"
	"testing"

	"muster/internal/api/wire"
)

func TestASharedReplyCountsOnceAgainstSlowReaders(t *testing.T) {
	budget := &ReplyBudget{Limit: 1000}
	shared := &Body{Bytes: make([]byte, 600)}
	first, second := budget.Hold(shared), budget.Hold(shared)
	if budget.Exceeded() {
		t.Fatal("one body counts twice")
	}
	defer budget.Hold(&Body{Bytes: make([]byte, 600)})()
	first()
	if !budget.Exceeded() {
		t.Error("1,200 bytes wait, and there is room")
	}
	second()
	if budget.Exceeded() {
		t.Error("600 bytes wait, and there is no room")
	}
}

func TestForwardedRepliesMustFitTheBudget(t *testing.T) {
	budget := &ReplyBudget{Limit: forwardedShare << 20}
	alone, err := budget.Reserve(2 << 20)
	if err != nil {
		t.Fatalf("a reply that is alone: %v", err)
	}
	if _, err := budget.Reserve(LargeReply + 1); wire.StatusOf(err) != http.StatusServiceUnavailable {
		t.Errorf("a large reply past the budget: %v", err)
	}
	if _, err := budget.Reserve(LargeReply); err != nil {
		t.Errorf("a small reply: %v", err)
	}
	alone()
	if budget.unsent.Load() != 0 {
		t.Errorf("%d bytes still count", budget.unsent.Load())
	}
}
