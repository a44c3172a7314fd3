// Relay's text format, up to its metadata. After a change, run `tree-sitter generate` in this folder.

const separated = (item) => optional(seq(item, repeat(seq(",", item)), optional(",")));

module.exports = grammar({
  name: "relay",
  extras: ($) => [/[\s\uFEFF]/, $._comment],
  word: ($) => $.name,

  rules: {
    file: ($) => seq(optional($.version), repeat(choice($.definition, $.data_type)), optional($.body)),
    version: () => choice(/#\[version[^\]\n]*\]/, token(prec(1, /v0\.0\.\d/))),
    _comment: () => token(choice(/\/\/[^\r\n]*/, /\/\*[^*]*\*+([^/*][^*]*\*+)*\//)),

    definition: ($) => seq("def", $.global, $._signature),
    function: ($) => seq("fn", $._signature),
    _signature: ($) =>
      seq(optional($.generics), "(", separated(choice($.variable, $.attribute)), ")", optional($.returns), $._block),
    generics: ($) => seq("[", separated(seq($.name, optional(seq(":", $.name)))), "]"),
    returns: ($) => seq("->", $._type),
    variable: ($) => seq($.local, optional($.record), optional(seq(":", $._type))),
    data_type: ($) =>
      seq(optional("extern"), "type", $.name, optional($.generics), optional(seq("{", separated($.constructor), "}"))),
    constructor: ($) => seq($.name, optional($.tuple_type)),

    _block: ($) => seq("{", $.body, "}"),
    body: ($) => seq(repeat(choice($.node, $.let, $.free, $.effect)), $._expression),
    node: ($) => seq($.local, "=", $._expression, ";"),
    let: ($) => seq("let", $.variable, "=", $._expression, ";"),
    free: ($) => prec.right(seq("free_var", $.variable, optional(";"))),
    effect: ($) => seq($._expression, choice(";", ";;")),

    _expression: ($) =>
      choice(
        $.local,
        $.global,
        $.name,
        $.number,
        $.string,
        $.meta,
        $.call,
        $.tuple,
        $.group,
        $.field,
        $.function,
        $.if,
        $.match,
        $.infix,
        $.read,
      ),
    call: ($) => prec(5, seq($._expression, "(", separated(choice($._expression, $.attribute)), ")")),
    attribute: ($) => seq($.name, "=", $._value),
    _value: ($) => choice($._expression, $.list, $.record, $.unknown),
    list: ($) => seq("[", separated($._value), "]"),
    record: ($) => seq("{", separated(choice($.attribute, seq($.string, choice(":", "="), $._value))), "}"),
    tuple: ($) => seq("(", optional(seq($._expression, ",", separated($._expression))), ")"),
    group: ($) => seq("(", $.body, ")"),
    field: ($) => prec(5, seq($._expression, ".", alias(/\d+/, $.number))),
    read: ($) => prec(5, seq($._expression, "^")),
    if: ($) => seq("if", "(", $._expression, ")", $._block, "else", choice($._block, $.if)),
    match: ($) => seq("match", optional("?"), $._expression, "{", separated($.arm), "}"),
    arm: ($) => seq($._pattern, "=>", choice($._block, $.body)),
    _pattern: ($) => choice($.variable, $.name, seq(optional($.name), "(", separated($._pattern), ")")),
    infix: ($) =>
      choice(
        ...[/:=/, /[<>]=?|[=!]=/, /[-+]/, /[*/]/].map((symbols, level) =>
          prec.left(level + 1, seq($._expression, alias(symbols, $.operator), $._expression)),
        ),
      ),
    meta: ($) => seq("meta", "[", $.name, "]", "[", $.number, "]"),

    _type: ($) => choice($.name, $.applied_type, $.tuple_type, $.function_type, $.number, $.unknown, $.meta),
    applied_type: ($) => seq($.name, "[", separated($._type), "]"),
    tuple_type: ($) => seq("(", separated($._type), ")"),
    function_type: ($) => seq("fn", optional($.generics), $.tuple_type, "->", $._type),
    unknown: () => "?",

    local: () => /%(\d+|[\p{L}_][\p{L}\w]*([./]+[\p{L}\w]+)*)/u,
    global: () => /@[\p{L}\w]+/u,
    name: () => /[A-Za-z_]\w*(\.[A-Za-z_]\w*)*/,
    number: () => /-?\d+(\.\d*)?([eE][-+]?\d+)?([fiu]\d*)?|-inff\d*/,
    string: () => /"([^"\\\n]|\\.)*"|'[^'\n]*'/,
  },
});
