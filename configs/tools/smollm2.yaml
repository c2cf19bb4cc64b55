# SmolLM2-135M-Instruct, whose own chat template has no tools, with one that has. Its calls are short:
#   <call> add {"a": 2, "b": 3}
model:
  init_args:
    policy:
      path: HuggingFaceTB/SmolLM2-135M-Instruct
      top_blocks: 18
      freeze_embeddings: true
      execution: float32  # these updates are far smaller than a bfloat16 weight's rounding
      chat_template: |-
        {%- set system = messages[0].content if messages[0].role == "system" else "" %}
        {%- if system or tools %}
          {{- "<|im_start|>system\n" + system + ("\n" if system and tools else "") }}
          {%- for tool in tools or [] %}
            {{- ("Tools:" if loop.first else "") + "\n" + tool.function.name + ": " + tool.function.description }}
            {%- for name, argument in tool.function.parameters.properties.items() %}
              {{- " " + name + " (" ~ argument.type ~ "): " ~ argument.description }}
            {%- endfor %}
          {%- endfor %}
          {{- "<|im_end|>\n" }}
        {%- endif %}
        {%- for message in messages if not (message.role == "system" and message is sameas messages[0]) %}
          {{- "<|im_start|>" + message.role + "\n" + message.content }}
          {%- for call in message.tool_calls or [] %}
            {{- "<call> " + call.function.name + " " + call.function.arguments | tojson }}
          {%- endfor %}
          {{- "<|im_end|>\n" }}
        {%- endfor %}
        {{- "<|im_start|>assistant\n" if add_generation_prompt else "" }}
      response_template:
        defaults: {role: assistant}
        start_anchor: "<|im_start|>assistant\n"
        fields:
          tool_calls:
            open_pattern: '<call> (?P<name>\w+) '
            close_pattern: '(?<=\})(?=<call>|<\|im_end\|>)'
            content: json
            repeats: true
            transform: {type: function, function: {name: "{name}", arguments: "{content}"}}
          content: {close: <|im_end|>}
    optimizer:
      class_path: torch.optim.AdamW
      init_args: {lr: 1.0e-4, betas: [0.9, 0.95], weight_decay: 0.0, fused: true}
    schedule: {warmup: 0.05, decay: 0.3}
    micro_batch_tokens: 8192  # what a batch's prompts share is read once
    validation_sampling: {temperature: 0.0, max_new_tokens: 48}
