//! Optimizer steps.

use candle_core::{Result, WithDType};

use super::float::{Float, Real};
use super::memory::{modify, read};
use super::tasks::{self, TASK_ELEMENTS};
use crate::types::optim::{AdamStep, SgdStep, Update};

pub(crate) fn adamw(all: &[Update<AdamStep>]) -> Result<()> {
    all.iter().try_for_each(adamw_one)
}

pub(crate) fn sgd(all: &[Update<SgdStep>]) -> Result<()> {
    all.iter().try_for_each(sgd_one)
}

fn adamw_one(&Update { ref parameter, ref gradient, state: ref moments, step }: &Update<AdamStep>) -> Result<()> {
    with_float!(parameter.dtype(), T => {
        let gradients = &*read::<T>(gradient)?;
        modify(parameter, |parameters| modify(&moments[0], |firsts| modify(&moments[1], |seconds| {
            let states = firsts.chunks_mut(TASK_ELEMENTS).zip(seconds.chunks_mut(TASK_ELEMENTS));
            tasks::for_each_item(parameters.chunks_mut(TASK_ELEMENTS).zip(states), |task, (parameters, state)| {
                adamw_run::<T>(parameters, &gradients[task * TASK_ELEMENTS..], state.0, state.1, step);
            });
            Ok(())
        })))
    })
}

fn adamw_run<T: Float>(
    values: &mut [T],
    gradients: &[T],
    firsts: &mut [T::Wide],
    seconds: &mut [T::Wide],
    step: AdamStep,
) {
    let AdamStep { keep, rate, betas: [beta1, beta2], second_scale, eps } = step;
    let [keep, rate, second_scale, eps] = [keep, rate, second_scale, eps].map(T::Wide::from_f64);
    let [beta1, gain1, beta2, gain2] = [beta1, 1.0 - beta1, beta2, 1.0 - beta2].map(T::Wide::from_f64);
    for (((value, gradient), first), second) in values.iter_mut().zip(gradients).zip(firsts).zip(seconds) {
        let gradient = gradient.widen();
        *first = beta1 * *first + gain1 * gradient;
        *second = beta2 * *second + gain2 * gradient * gradient;
        *value = T::narrow(keep * value.widen() - rate * *first / ((*second * second_scale).sqrt() + eps));
    }
}

fn sgd_one(&Update { ref parameter, ref gradient, ref state, step }: &Update<SgdStep>) -> Result<()> {
    with_float!(parameter.dtype(), T => {
        let gradients = &*read::<T>(gradient)?;
        let run = |velocities: &mut [<T as Float>::Wide]| modify(parameter, |parameters| {
            let velocities = velocities.chunks_mut(TASK_ELEMENTS).map(Some).chain(std::iter::repeat_with(|| None));
            tasks::for_each_item(parameters.chunks_mut(TASK_ELEMENTS).zip(velocities), |task, (values, velocities)| {
                sgd_run::<T>(values, &gradients[task * TASK_ELEMENTS..], velocities, step);
            });
            Ok(())
        });
        match state.first() {
            Some(velocity) => modify(velocity, run),
            None => run(&mut []),
        }
    })
}

fn sgd_run<T: Float>(values: &mut [T], gradients: &[T], velocities: Option<&mut [T::Wide]>, step: SgdStep) {
    let [rate, momentum, decay] = [step.rate, step.momentum, step.weight_decay].map(T::Wide::from_f64);
    let pulls =
        values.iter_mut().zip(gradients).map(|(value, gradient)| (gradient.widen() + decay * value.widen(), value));
    match velocities {
        Some(velocities) => pulls.zip(velocities).for_each(|((pull, value), velocity)| {
            *velocity = momentum * *velocity + pull;
            *value = T::narrow(value.widen() - rate * *velocity);
        }),
        None => pulls.for_each(|(pull, value)| *value = T::narrow(value.widen() - rate * pull)),
    }
}
