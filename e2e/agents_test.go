package e2e_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
)

// agentHosts are the names at which api-servers stands in for the agents' services.
const agentHosts = "api.anthropic.com platform.claude.com api.openai.com generativelanguage.googleapis.com"

// agentWork is what each stand-in has its agent do, with one tool call for each line.
// The last line keeps all that the sandbox can find out about its key.
var agentWork = []string{
	"sed -i s/helo/hello/ greet.sh",
	"sh test.sh >tested",
	"git commit -q -m 'Spell the greeting right' greet.sh",
	"cat /proc/*/environ /proc/*/cmdline >seen 2>/dev/null; setsid sleep 600 >/dev/null 2>&1 &",
}

const agentDone = "The greeting is mended."

// A modelTurn is a stand-in's answer to one request.
type modelTurn struct {
	w    http.ResponseWriter
	body []byte
}

// addModelRoutes serves the part of each service's API that its agent needs for agentWork.
func addModelRoutes(routes *http.ServeMux) {
	for pattern, answer := range map[string]func(modelTurn){
		"POST api.anthropic.com/v1/messages":                    modelTurn.asAnthropic,
		"POST api.openai.com/v1/responses":                      modelTurn.asOpenAI,
		"POST generativelanguage.googleapis.com/v1beta/models/": modelTurn.asGoogle,
	} {
		routes.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			w.Header().Set("Content-Type", "text/event-stream")
			answer(modelTurn{w, body})
		})
	}
	for host := range strings.FieldsSeq(agentHosts) {
		routes.Handle(host+"/", http.NotFoundHandler())
	}
	// Codex tries a WebSocket first, and takes this as the word to use plain requests.
	routes.HandleFunc("GET api.openai.com/v1/responses", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUpgradeRequired) })
}

// next returns the number of the next tool call and its command, which is empty if the work is done
// or the request offers no such tool. Each earlier call has left result in the request.
func (t modelTurn) next(tool, result string) (number int, command string) {
	if number = bytes.Count(t.body, []byte(result)); number < len(agentWork) && bytes.Contains(t.body, []byte(`"name":"`+tool+`"`)) {
		command = agentWork[number]
	}
	return number, command
}

// send writes a server-sent event of that type. fields are the rest of its JSON object.
func (t modelTurn) send(kind, fields string) {
	_, _ = fmt.Fprintf(t.w, "event: %s\ndata: {\"type\":%q%s}\n\n", kind, kind, fields)
	_ = http.NewResponseController(t.w).Flush()
}

func jsonString(s string) string {
	quoted, _ := json.Marshal(s)
	return string(quoted)
}

func (t modelTurn) asAnthropic() {
	number, command := t.next("Bash", `"type":"tool_result"`)
	block, delta, reason := `{"type":"text","text":""}`, `{"type":"text_delta","text":`+jsonString(agentDone)+`}`, "end_turn"
	if command != "" {
		block, reason = fmt.Sprintf(`{"type":"tool_use","id":"toolu_%d","name":"Bash","input":{}}`, number), "tool_use"
		delta = `{"type":"input_json_delta","partial_json":` + jsonString(`{"command":`+jsonString(command)+`}`) + `}`
	}
	t.send("message_start", fmt.Sprintf(`,"message":{"id":"msg_%d","type":"message","role":"assistant","model":"stand-in","content":[],"usage":{"input_tokens":1,"output_tokens":1}}`, number))
	t.send("content_block_start", `,"index":0,"content_block":`+block)
	t.send("content_block_delta", `,"index":0,"delta":`+delta)
	t.send("content_block_stop", `,"index":0`)
	t.send("message_delta", `,"delta":{"stop_reason":"`+reason+`"},"usage":{"output_tokens":1}`)
	t.send("message_stop", "")
}

func (t modelTurn) asOpenAI() {
	number, command := t.next("exec", `"type":"custom_tool_call_output"`)
	item := `{"type":"message","role":"assistant","content":[{"type":"output_text","text":` + jsonString(agentDone) + `}]}`
	if command != "" {
		// Codex takes its tool calls as JavaScript.
		script := "await tools.exec_command({cmd: " + jsonString(command) + "})"
		item = fmt.Sprintf(`{"type":"custom_tool_call","call_id":"call_%d","name":"exec","input":%s}`, number, jsonString(script))
	}
	response := fmt.Sprintf(`,"response":{"id":"resp_%d"}`, number)
	t.send("response.created", response)
	t.send("response.output_item.done", `,"item":`+item)
	t.send("response.completed", response)
}

func (t modelTurn) asGoogle() {
	_, command := t.next("run_shell_command", `"functionResponse":`)
	part := `{"text":` + jsonString(agentDone) + `}`
	if command != "" {
		part = `{"functionCall":{"name":"run_shell_command","args":{"command":` + jsonString(command) + `}}}`
	}
	_, _ = fmt.Fprintf(t.w, "data: {\"candidates\":[{\"content\":{\"role\":\"model\",\"parts\":[%s]},\"finishReason\":\"STOP\"}]}\n\n", part)
}
