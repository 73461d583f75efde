package serve

import (
	"errors"
	"fmt"

	"github.com/cgrun/cgrun/internal/config"
	"github.com/cgrun/cgrun/internal/fault"
	"github.com/cgrun/cgrun/pkg/report"
)

// The numbers of JSON-RPC's errors. The last is from the range that it leaves to servers.
const (
	parseError     = -32700
	invalidRequest = -32600
	methodNotFound = -32601
	invalidParams  = -32602
	otherRefusal   = -32000
)

// rpcError is the error of a response.
type rpcError struct {
	Code    int       `json:"code"`
	Message string    `json:"message"`
	Data    errorData `json:"data"`
}

// errorData is an error as a report has it, and the key of the params that is at fault.
type errorData struct {
	report.Error
	Key string `json:"key,omitempty"`
}

func (e *rpcError) Error() string { return e.Message }

// explain puts any error in the form of a response's.
func explain(err error) *rpcError {
	if known, ok := errors.AsType[*rpcError](err); ok {
		return known
	}
	cause := fault.Explain(err)
	e := &rpcError{Code: otherRefusal, Message: cause.Error(), Data: errorData{*cause, config.KeyOf(fault.Field(cause.Field))}}
	if cause.Field == string(fault.Command) {
		e.Data.Key = "command"
	}
	if cause.Code == report.CodeInvalid {
		e.Code = invalidParams
	}
	return e
}

// malformed is the error for a line that is no proper request.
func malformed(number int, format string, args ...any) error {
	e := explain(fault.New(report.CodeInvalid, fault.None, fmt.Sprintf(format, args...), ""))
	e.Code = number
	return e
}

// refuseKey is the error for one of the params that stands for no field of a Spec.
func refuseKey(code report.Code, key, cause, remedy string) error {
	e := explain(fault.New(code, fault.None, cause, remedy))
	e.Data.Key = key
	return e
}

func errStepEnded(name string) error {
	return refuseKey(report.CodeEnded, "step", "step "+name+" has ended", "")
}

func errCancelled() error {
	return fault.New(report.CodeEnded, fault.None, "the request was cancelled", "")
}
