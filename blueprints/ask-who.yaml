blueprint:
  name: "edgegait: ask who that was"
  description: >-
    When a node sees a walker who may be a resident, ask a phone, with a button for each resident. The node
    stores the walk as theirs, and knows those clothes from then on. Each walk that Home Assistant has
    confirmed is then shown with an Undo button.
  domain: automation
  homeassistant:
    min_version: 2024.10.0
  input:
    phone:
      name: Phone
      selector:
        device:
          filter:
            integration: mobile_app
    residents:
      name: Residents
      description: Their names, spelled as they are enrolled.
      selector:
        text:
          multiple: true
    buttons:
      name: Buttons on one notification
      description: Android shows 3, and iOS about 10. More residents get more notifications.
      default: 3
      selector:
        number:
          min: 1
          max: 10
    every_unknown:
      name: Ask about every unknown walker
      description: Also about those whom the node finds unlike all residents.
      default: false
      selector:
        boolean:
    matches:
      name: Tell of each match, with a Wrong button
      default: false
      selector:
        boolean:
    node:
      name: Node
      description: Its id, or + for all nodes.
      default: "+"
      selector:
        text:
    prefix:
      name: Topic prefix
      description: The nodes' mqtt.prefix.
      default: edgegait
      selector:
        text:

# No run waits for an answer, so a restart loses none. A button's action holds all that its request needs:
# "AUTOMATION VERB NODE EVENT NAME". A transaction is "AUTOMATION VERB RUN", so the reply finds its way back.
mode: queued
max: 50

trigger_variables:
  prefix: !input prefix
  node: !input node

variables:
  residents: !input residents
  buttons: !input buttons
  every_unknown: !input every_unknown
  matches: !input matches

triggers:
  - id: event
    trigger: mqtt
    topic: "{{ prefix }}/node/{{ node }}/event"
    qos: 1
  - id: reply
    trigger: mqtt
    topic: "{{ prefix }}/node/{{ node }}/response/confirm"
    qos: 1
  - id: button
    trigger: event
    event_type: mobile_app_notification_action

actions:
  - choose:
      - alias: A walker of the last minute
        conditions: "{{ trigger.id == 'event' and trigger.payload_json.age_s <= 60 }}"
        sequence:
          - choose:
              - alias: Ask who it was
                conditions: >-
                  {{ trigger.payload_json.result == 'unknown'
                     and (every_unknown or trigger.payload_json.get('worth_asking', false)) }}
                sequence:
                  - repeat:
                      for_each: "{{ residents | map('string') | batch(buttons | int) | list }}"
                      sequence:
                        - domain: mobile_app
                          type: notify
                          device_id: !input phone
                          title: Who was that?
                          message: "Someone walked past {{ trigger.payload_json.node }} at {{ now().strftime('%H:%M') }}."
                          data:
                            tag: "edgegait-{{ trigger.payload_json.visit }}-{{ repeat.index }}"
                            group: edgegait
                            alert_once: true
                            # Android would otherwise keep it from a sleeping phone until the walk is dropped.
                            priority: high
                            ttl: 0
                            actions: >-
                              {% set event, made = trigger.payload_json, namespace(buttons=[]) %}
                              {% for name in repeat.item %}
                                {% set action = [this.entity_id, 'person', event.node, event.id, name] | join(' ') %}
                                {% set made.buttons = made.buttons + [{'action': action, 'title': name}] %}
                              {% endfor %}
                              {{ made.buttons }}
              - alias: Tell of a match
                conditions: "{{ matches and trigger.payload_json.result == 'match' }}"
                sequence:
                  - domain: mobile_app
                    type: notify
                    device_id: !input phone
                    message: "{{ trigger.payload_json.person }} walked past {{ trigger.payload_json.node }}."
                    data:
                      tag: "edgegait-{{ trigger.payload_json.visit }}-1"
                      group: edgegait
                      alert_once: true
                      actions:
                        - title: Wrong
                          action: "{{ this.entity_id }} wrong {{ trigger.payload_json.node }} {{ trigger.payload_json.id }}"

      - alias: One of this automation's buttons
        conditions: >-
          {{ trigger.id == 'button' and (trigger.event.data.action | string).startswith(this.entity_id ~ ' ') }}
        sequence:
          - action: mqtt.publish
            data:
              topic: "{{ prefix }}/node/{{ trigger.event.data.action.split(' ')[2] }}/request/confirm"
              qos: 1
              payload: >-
                {% set words = trigger.event.data.action.split(' ', 4) %}
                {{ {'event': words[3], words[1]: words[4] if words[1] == 'person' else true, 'by': 'homeassistant',
                    'transaction': [this.entity_id, words[1], context.id] | join(' ')} | to_json }}

      - alias: Some automation has stored a walk
        conditions: >-
          {% set reply = trigger.payload_json if trigger.id == 'reply' else {} %}
          {{ (reply.get('transaction') | string).startswith('automation.')
             and reply.status == 'ok' and not reply.get('repeat') and (reply.get('data') or {}).get('enrolment') is string }}
        sequence:
          - domain: mobile_app
            type: notify
            device_id: !input phone
            message: "The walk past {{ trigger.topic.split('/')[-3] }} is stored for {{ trigger.payload_json.data.person }}."
            data:
              tag: "edgegait-{{ trigger.payload_json.data.visit }}-1"
              group: edgegait
              actions:
                - title: Undo
                  action: "{{ this.entity_id }} undo {{ trigger.topic.split('/')[-3] }} {{ trigger.payload_json.data.event }}"
          - alias: Withdraw the rest of the question
            repeat:
              count: "{{ (residents | length - 1) // (buttons | int) }}"
              sequence:
                - domain: mobile_app
                  type: notify
                  device_id: !input phone
                  message: clear_notification
                  data:
                    tag: "edgegait-{{ trigger.payload_json.data.visit }}-{{ repeat.index + 1 }}"

      - alias: Any other reply to one of this automation's buttons
        conditions: >-
          {{ trigger.id == 'reply' and not trigger.payload_json.get('repeat')
             and (trigger.payload_json.get('transaction') | string).startswith(this.entity_id ~ ' ') }}
        sequence:
          - domain: mobile_app
            type: notify
            device_id: !input phone
            message: >-
              {% set reply = trigger.payload_json %}
              {% set done = {'person': 'That walk is stored already.', 'wrong': 'The match is taken back.',
                             'undo': 'The walk is erased.'} %}
              {{ done[reply.transaction.split(' ')[1]] if reply.status == 'ok' else 'Nothing was changed: ' ~ reply.error }}
            data:
              tag: edgegait-reply
              group: edgegait
