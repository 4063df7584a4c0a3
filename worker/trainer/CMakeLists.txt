lockstep_library(lockstep_phases SOURCES phases.cpp)

lockstep_library(lockstep_trainer
  SOURCES accumulator.cpp attempt.cpp bad_samples.cpp batch_wide_stage.cpp block_fetcher.cpp bucket_sender.cpp
    buffer_probe.cpp callback_check.cpp candidate_scan.cpp data_plan.cpp dense_gradients.cpp evaluation_rounds.cpp
    evaluator.cpp fused_optimizers.cpp gradient_hook.cpp group.cpp loader.cpp loss_parts.cpp masters.cpp
    memory_fitter.cpp model.cpp placement.cpp replica.cpp running_stats.cpp sample_stage.cpp sharded_rows.cpp
    skipped_step.cpp step.cpp stream_cursor.cpp table_gradients.cpp task_interfaces.cpp tensor_layout.cpp totals.cpp
    trainer.cpp updater.cpp weight_watch.cpp wire.cpp
  PUBLIC lockstep_agreement lockstep_collectives lockstep_phases lockstep_plan lockstep_sparse lockstep::torch)
