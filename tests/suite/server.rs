//! The protocol, against the real binary.

use serde_json::{Value, json};

use crate::client::{Client, URI, position, range};

const KERNEL: &str = "@T.prim_func(s_tir=True)
def f(A: T.Buffer((8, 8))):
    for i, j in T.grid(7, 7):
        A[i, j] = 1.0
";

const SKEWED: &str = "A[i + 1, j] = A[i, j + 1]";

fn pulling() -> Value {
    let actions = json!({"dataSupport": true, "disabledSupport": true, "resolveSupport": {"properties": ["edit"]}});
    json!({"textDocument": {"diagnostic": {}, "codeAction": actions}, "workspace": {"workspaceEdit": {"documentChanges": true}}})
}

fn opened(capabilities: Value, text: &str) -> Client {
    let mut client = Client::start(capabilities);
    client.open(text);
    client
}

fn hover_params(at: [u32; 2]) -> Value {
    json!({"textDocument": {"uri": URI}, "position": position(at)})
}

#[test]
fn columns_count_in_the_agreed_encoding() {
    // Before the name stand 16 ASCII characters, `é` and `😀`.
    for (offered, agreed, column) in
        [(json!(["utf-16", "utf-8"]), "utf-8", 22), (json!(null), "utf-16", 19), (json!(["utf-32"]), "utf-32", 18)]
    {
        let mut capabilities = pulling();
        capabilities["general"] = json!({"positionEncodings": offered});
        let mut client = opened(capabilities, &KERNEL.replace("A[i, j] = 1.0", "'é😀'; A[0,k] = 1.0"));
        assert_eq!(client.capabilities["positionEncoding"], agreed);
        assert_eq!(client.pull()[0]["range"], range([3, column], [3, column + 1]));
        client.change([3, column], [3, column + 1], "j");
        assert_eq!(client.pull(), [] as [Value; 0]);
        assert_eq!(
            client.request("textDocument/hover", hover_params([3, column]))["result"]["range"],
            range([3, column], [3, column + 1])
        );
    }
}

#[test]
fn crlf_is_one_line_end_and_edits_keep_it() {
    let mut client = opened(pulling(), &KERNEL.replace('\n', "\r\n"));
    client.change([3, 999], [3, 999], " + x");
    assert_eq!(client.pull()[0]["range"], range([3, 24], [3, 25]));
    client.change([3, 21], [3, 25], "");
    let swap = client.actions([2, 8]).remove(0);
    assert_eq!((&swap["title"], &swap["edit"]), (&json!("reorder: swap i and j"), &Value::Null));
    let change = &client.request("codeAction/resolve", swap)["result"]["edit"]["documentChanges"][0];
    assert_eq!(change["textDocument"]["version"], 2);
    assert_eq!(
        change["edits"],
        json!([{"range": range([2, 0], [3, 0]), "newText": "    for j, i in T.grid(7, 7):\r\n"}])
    );
}

#[test]
fn a_burst_of_edits_applies_in_order() {
    let mut client = opened(json!({}), KERNEL);
    let typed = " + 2.0".repeat(200) + " + missing";
    for (column, key) in (21..).zip(typed.chars()) {
        client.change([3, column], [3, column], &key.to_string());
    }
    let found = client.pushed();
    assert_eq!((found.len(), &found[0]["message"]), (1, &json!("`missing` is not defined")));
}

#[test]
fn diagnostics_are_pulled_or_pushed_but_never_both() {
    let broken = KERNEL.replace("1.0", "x");
    let mut puller = opened(pulling(), &broken);
    assert_eq!(puller.pull()[0]["code"], "undefined-name");
    puller.request("shutdown", Value::Null);
    assert_eq!(puller.unread, [] as [Value; 0]);

    let mut listener = opened(json!({}), &broken);
    assert!(listener.capabilities["diagnosticProvider"].is_null());
    assert_eq!(listener.pushed().len(), 1);
    listener.notify("textDocument/didClose", json!({"textDocument": {"uri": URI}}));
    assert_eq!(listener.wait_for(|_| true)["params"]["diagnostics"], json!([]));
}

#[test]
fn a_cancelled_request_is_answered_as_such() {
    // Enough work that the cancellation arrives first.
    let mut client = opened(
        pulling(),
        &(0..4000).map(|number| KERNEL.replace("def f", &format!("def f{number}"))).collect::<String>(),
    );
    let id = client.ask("textDocument/diagnostic", json!({"textDocument": {"uri": URI}}));
    client.notify("$/cancelRequest", json!({"id": id}));
    assert_eq!(client.response(id)["error"]["code"], -32800);
    assert_eq!(client.pull(), [] as [Value; 0]);
}

#[test]
fn it_exits_while_its_input_is_still_open() {
    for (shuts_down, status) in [(true, 0), (false, 1)] {
        let mut client = opened(pulling(), KERNEL);
        if shuts_down {
            assert_eq!(client.request("shutdown", Value::Null).get("result"), Some(&Value::Null));
            assert_eq!(client.request("textDocument/hover", hover_params([3, 8]))["error"]["code"], -32600);
        }
        client.notify("exit", Value::Null);
        let _input = client.process.stdin.take();
        assert_eq!(client.process.wait().unwrap().code(), Some(status));
    }
}

#[test]
fn it_outlives_bad_messages() {
    let mut client = Client::start(pulling());
    client.send_frame("{not json");
    assert_eq!(client.wait_for(|_| true)["error"]["code"], -32700);
    assert_eq!(client.request("textDocument/hover", hover_params([0, 0])).get("result"), Some(&Value::Null));
    let open = json!({"jsonrpc": "2.0", "method": "textDocument/didOpen", "params": {"textDocument": {"uri": URI, "languageId": "python", "version": 0, "text": KERNEL.replace("1.0", "len('HALF') + x")}}});
    client.send_frame(&open.to_string().replace("HALF", "\\ud83d"));
    assert_eq!(client.pull()[0]["range"], range([3, 29], [3, 30]));
    assert_eq!(client.request("textDocument/hover", hover_params([99, 99])).get("result"), Some(&Value::Null));
}

#[test]
fn it_finds_the_next_frame_after_a_malformed_one() {
    let mut client = opened(pulling(), &KERNEL.replace("1.0", "x"));
    let deep = format!("Content-Length: 100000\r\n\r\n{}", "[".repeat(100_000));
    let frames: [&[u8]; 9] = [
        b"no header\r\n\r\n",
        b"Content-Length: many\r\n\r\n{}",
        b"Content-Length: -1\r\n\r\n",
        b"Content-Length: 99999999999999\r\n\r\n",
        b"Content-Length: 0\r\n\r\n",
        b"Content-Length: 2\r\n\r\n\xff\xfe",
        b"Content-Length: 3\r\n\r\n{\"id\": 900}",
        b"Content-Length: 24\r\n\r\n{\"id\": 900, \"result\": 1}",
        deep.as_bytes(),
    ];
    for frame in frames {
        client.send_bytes(frame);
        assert_eq!(client.pull().len(), 1);
    }
    assert_eq!(client.request("textDocument/hover", json!([1]))["error"]["code"], -32602);
    assert_eq!(client.request("no/such", json!({}))["error"]["code"], -32601);
}

#[test]
fn every_request_takes_any_position_and_any_document() {
    let methods = "hover definition references documentHighlight prepareRename rename completion signatureHelp \
        inlayHint documentSymbol prepareCallHierarchy semanticTokens/full semanticTokens/range foldingRange \
        selectionRange codeLens codeAction diagnostic";
    let far = u32::MAX;
    for text in [&KERNEL.replace("1.0", "1.0  # 😀"), ""] {
        let mut client = opened(pulling(), text);
        // The fourth splits a surrogate pair.
        for (uri, at) in [(URI, [far, far]), (URI, [2, far]), (URI, [4, 1]), (URI, [3, 25]), ("untitled:other", [2, 8])]
        {
            let params = json!({
                "textDocument": {"uri": uri}, "position": position(at), "positions": [position(at)],
                "range": range(at, [0, 0]), "newName": "n",
                "context": {"diagnostics": [], "includeDeclaration": true, "triggerKind": 1, "isRetrigger": false},
            });
            for method in methods.split_whitespace() {
                let answer = client.request(&format!("textDocument/{method}"), params.clone());
                let is_refusal = method.ends_with("ename") && answer["error"]["code"] != -32603;
                assert!(answer.get("result").is_some() || is_refusal, "{method} at {at:?}: {answer}");
            }
        }
        let unknown =
            json!({"textDocument": {"uri": "untitled:other", "version": 1}, "contentChanges": [{"text": "x"}]});
        client.notify("textDocument/didChange", unknown.clone());
        client.notify("textDocument/didClose", unknown);
        client.change([far, far], [far, 0], &KERNEL.replace("1.0", "x"));
        assert_eq!(client.pull().len(), 1);
    }
}

#[test]
fn it_exits_when_its_input_closes() {
    let mut client = opened(pulling(), KERNEL);
    client.send_bytes(b"Content-Length: 100\r\n\r\n{");
    drop(client.process.stdin.take());
    assert_eq!(client.process.wait().unwrap().code(), Some(1));
}

#[cfg(unix)]
#[test]
fn it_exits_with_the_process_that_started_it() {
    let editor = Client::start(json!({}));
    let params = json!({"capabilities": pulling(), "processId": editor.process.id()});
    let mut client = Client::initialized(params.clone());
    drop(editor);
    let mut apart = Client::initialized(params);
    let _input = client.process.stdin.take();
    assert_eq!(client.process.wait().unwrap().code(), Some(1));
    assert_eq!(apart.pull(), [] as [Value; 0], "a process that was never in sight is not waited for");
}

#[test]
fn a_stale_action_is_refused() {
    let mut client = opened(pulling(), KERNEL);
    let swap = client.actions([2, 8]).remove(0);
    client.change([0, 0], [0, 0], "\n");
    assert_eq!(
        client.request("codeAction/resolve", swap)["error"]["message"],
        "the file has changed since this action was offered"
    );
}

#[test]
fn a_step_that_depends_on_the_data_is_offered_anyway_and_found_by_its_id() {
    let scatter = "@T.prim_func(s_tir=True)
def f(A: T.Buffer((8, 8), 'int32'), B: T.Buffer((64,), 'int32')):
    for i, j in T.grid(8, 8):
        B[A[i, j]] = i
";
    let mut client = opened(pulling(), scatter);
    let offered = client.actions([2, 8]);
    let with_id = |id: &str| offered.iter().find(|action| action["data"]["id"] == id).unwrap().clone();

    let refused = with_id("reorder(j, i)");
    assert_eq!(refused["data"]["refusal"], "depends-on-data");
    assert_eq!(client.request("codeAction/resolve", refused)["error"]["data"]["refusal"], "depends-on-data");

    let mut anyway = with_id("reorder(j, i) anyway");
    assert!(anyway["title"].as_str().unwrap().contains("anyway, assuming that no iteration writes an element of B"));
    anyway["title"] = "reworded by the client".into();
    assert!(client.request("codeAction/resolve", anyway)["result"]["edit"].to_string().contains("documentChanges"));
}

#[test]
fn an_illegal_reorder_carries_its_reason_to_every_client() {
    let (text, reason) = (KERNEL.replace("A[i, j] = 1.0", SKEWED), "the new order would reverse that");
    let mut modern = opened(pulling(), &text);
    let swap = modern.actions([2, 8]).into_iter().find(|action| action["disabled"].is_object()).unwrap();
    assert!(swap["disabled"]["reason"].as_str().unwrap().ends_with(reason));
    assert!(modern.request("codeAction/resolve", swap)["error"]["message"].as_str().unwrap().contains(reason));

    let mut plain = opened(json!({}), &text);
    let offered = plain.actions([2, 8]);
    assert!(offered[0]["edit"]["changes"][URI].is_array(), "a client that cannot resolve gets its edits at once");
    let question = offered.iter().find(|action| action["command"].is_object()).unwrap();
    assert_eq!((&question["title"], &question["disabled"]), (&json!("reorder: why not swap i and j?"), &Value::Null));
    plain.request("workspace/executeCommand", question["command"].clone());
    assert!(
        plain.wait_for(|message| message["method"] == "window/showMessage")["params"]["message"]
            .as_str()
            .unwrap()
            .ends_with(reason)
    );
}
